"""The questions that the API and the pages ask. A listing is SQL, so each can page it."""
