"""The edge side: OPC UA, MQTT, the spool and the wire format. No Spark, no Java."""
