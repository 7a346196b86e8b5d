"""The web page, the REST API, exports and pushes."""
