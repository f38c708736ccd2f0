"""Cases: items that belong together, such as the two eyes of a patient."""
