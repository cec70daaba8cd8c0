"""What `dragonet.llm` offers."""
