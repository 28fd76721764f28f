"""The miscompilation hunt: seeded random models, each stage checked against the one before."""
