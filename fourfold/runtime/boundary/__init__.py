"""Every request passes here."""
