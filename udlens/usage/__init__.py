"""What a language model uses: its verdicts on minimal pairs, and edits while it runs."""
