"""The arguments of a compile, the call into C++, and comparing its result."""
