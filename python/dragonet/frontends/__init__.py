"""The front ends, which turn each kind of model into the compiler's methods, state and recipes."""
