"""`udlens report`: one self-contained page that compares runs."""
