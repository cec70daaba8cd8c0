"""`dragonet.compile` and `dragonet.compare`: their options, the call into C++, and the warnings."""
