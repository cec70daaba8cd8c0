"""Whole tasks, such as a chat: what each adds to a compile, and how it is run."""
