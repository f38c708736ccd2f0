from mcdcli.metrics.outcomes import CONFIDENCE_BINS, Outcomes, bin_of, brier_loss, log_loss

__all__ = ["CONFIDENCE_BINS", "Outcomes", "bin_of", "brier_loss", "log_loss"]
