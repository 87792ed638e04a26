"""What the parties agree on: Paillier, frames, keys, settings, tariffs and the MQTT link."""
