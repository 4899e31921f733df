"""Many threads on one mount while its sources change, with every byte checked."""
