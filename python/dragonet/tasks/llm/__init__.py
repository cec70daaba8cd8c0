"""Language models, which are public as `dragonet.llm`."""
