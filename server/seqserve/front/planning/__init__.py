"""Works out how a request will run, from its parameters and its model's defaults and limits."""
