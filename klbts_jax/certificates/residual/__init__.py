"""The residual certificate. docs/certificate.md proves each step, under the numbers used here."""

from .planning import needs
from .proof import Certificate, certificate

__all__ = ["Certificate", "certificate", "needs"]
