"""What any program needs: errors, checked settings, files, text and progress bars."""
