"""The only code that writes to a device, and the only code that needs root.

A `Keeper` holds a `Lease` on each GPU of one client. The lease journals every change before it writes it.
A client reaches a keeper over a socket (`wire`), in one of two ways:

- it starts one for itself: `client` talks to `server`;
- it calls the administrator's service: `remote` talks to `service`, which forks a `connection` for each caller.
"""
