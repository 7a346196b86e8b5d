"""OPC UA: asyncua carries the requests; publishing, decoding and recovery are done here."""
