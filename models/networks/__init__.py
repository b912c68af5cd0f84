"""Which user networks predict clicks (Mishra, Romero and Tsaparas, CIKM 2013)."""
