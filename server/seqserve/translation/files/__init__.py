"""Files to translate. An adapter takes the texts out of one, and puts their translations back."""
