"""Our side of MQTT as plain values: messages, topics and the payloads that we publish."""
