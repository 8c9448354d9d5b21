"""The simulated Redis: the client that a service is given, the network, and the server."""
