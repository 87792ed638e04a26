"""A real meter's registers: from a P1 port, an MQTT topic or a capture file."""
