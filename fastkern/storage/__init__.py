"""Model files: their flat schema, the archive that holds it, and the migration from format 1."""
