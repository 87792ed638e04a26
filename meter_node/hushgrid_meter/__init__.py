"""The meter: reads, adds noise, encrypts and delivers, for one home or a fleet."""
