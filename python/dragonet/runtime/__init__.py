"""Loading, running and profiling a program. None of it imports torch."""
