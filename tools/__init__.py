"""Tools built on the compiler."""
