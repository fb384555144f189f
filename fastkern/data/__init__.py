"""Whatever users hold, as checked blocks of float64 rows."""
