"""What is not one Linux machine with fixed addresses: devices, networks, and unmanaged or floating hosts."""
