"""The playground, a web page for trying the models. Its source is in `static/`."""
