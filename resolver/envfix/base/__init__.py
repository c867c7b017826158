"""What every other folder uses: errors, text, files, records and progress."""
