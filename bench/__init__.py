"""Checks each answer, then times it beside its peers. Peak memory is read from /proc, so this needs Linux."""
