"""Result files, metrics and pages."""
