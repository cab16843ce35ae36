"""HOPPER's administration tools: policy, key plan, bundles and a scapy layer."""

__version__ = "0.1.0"
