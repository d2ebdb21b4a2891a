"""Probes: small models that are fitted to frozen vectors, to see what those hold."""
