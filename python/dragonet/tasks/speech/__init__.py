"""What `dragonet.speech` offers."""
