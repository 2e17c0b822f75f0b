"""Which of a record's lab results stand."""

from mts_torch.sensor.arrivals import LabResult
from mts_torch.sensor.labs.ledger import Ledger, Novelty


def standing_results(results: list[LabResult]) -> list[LabResult]:
    """The results, in order, without repeats and without those that a later one corrects."""
    if len({result.sampled for result in results}) == len(results):  # a ledger of an analyser's results is large
        return sorted(results, key=lambda result: result.known)
    ledger, kept = Ledger(0), dict[int, list[LabResult]]()
    for result in results:
        novelty = ledger.enter(result)
        if novelty is Novelty.CORRECTION:
            kept[result.sampled] = []
        if novelty is not Novelty.REPEAT:
            kept.setdefault(result.sampled, []).append(result)
    return sorted((result for group in kept.values() for result in group), key=lambda result: result.known)
