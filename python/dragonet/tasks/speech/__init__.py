"""Speech to text, which is public as `dragonet.speech`."""
