"""An instrumented kernel on a GPU, whose launches leave out the probes of counts that are known."""

from abc import abstractmethod
from contextlib import suppress

from laneprobe.engines.base import InstrumentedKernel, Launch
from laneprobe.engines.gpu.dependence import SiteProof
from laneprobe.engines.known import KnownLaunch, KnownLaunches, LaunchKey
from laneprobe.engines.recipe import Known, Recipe
from laneprobe.errors import LaneprobeError


class GpuKernel(InstrumentedKernel):
    def __init__(self, proof: SiteProof | None) -> None:
        """Without a proof, every launch has all probes."""
        self._proof = proof or SiteProof(frozenset(), frozenset(), {})
        self._launched_once = KnownLaunches(self._proof.masks)
        """The keys whose next launch needs probes at the varying sites."""
        self._recipes = 0
        if proof and (proof.fixed or not proof.varying):
            self.known = KnownLaunches(proof.masks)

    def launch(self, dispatch: int, launch: Launch) -> None:
        known, key = self.known, self._key_of(launch)
        if known is None or key is None:
            return self._probe_all(dispatch, launch)
        if entry := known.get(key) or self._second_launch(known, key, launch):
            self._run_known(dispatch, entry, launch)
        else:
            self._probe_all(dispatch, launch)
            # A graph may never be replayed.
            if not launch.capture:
                (self._launched_once if self._proof.varying else known).add(key, KnownLaunch(dispatch))
        launch.known = known.get(key)
        return None

    def _key_of(self, launch: Launch) -> LaunchKey | None:
        if self.known is None:
            return None
        return self.known.key(launch.grid, launch.block, launch.shared_bytes, launch.parameters())

    def _second_launch(self, known: KnownLaunches, key: LaunchKey, launch: Launch) -> KnownLaunch | None:
        """A copy without the fixed sites is built only once a key comes again. Should that fail, all are probed."""
        if once := self._launched_once.pop(key, None):
            with suppress(LaneprobeError, RuntimeError):
                known.add(key, self._for_varying_sites(once.first, launch))
        return known.get(key)

    def recipe(self, launch: Launch) -> Recipe | None:
        whole, known, key = self._recipe(launch, None), self.known, self._key_of(launch)
        if not whole or known is None or key is None or not (entry := known.get(key) or self._launched_once.get(key)):
            return whole
        self._recipes += 1
        later = None if self._proof.varying else Recipe()
        # The first recipe leaves a key's second launch to the engine, which only then builds a copy for it.
        if not later and self._recipes > 1:
            try:
                later = self._recipe(launch, self._for_varying_sites(entry.first, launch))
            except (LaneprobeError, RuntimeError):
                return whole
        return whole._replace(known=Known(known.masks, entry.first, later))

    def _recipe(self, launch: Launch, known: KnownLaunch | None) -> Recipe | None:
        """For launches with all probes, or with those of a known launch. The `first` of that may be any."""
        return None

    @abstractmethod
    def _probe_all(self, dispatch: int, launch: Launch) -> None: ...

    @abstractmethod
    def _for_varying_sites(self, first: int, launch: Launch) -> KnownLaunch: ...

    @abstractmethod
    def _run_known(self, dispatch: int, known: KnownLaunch, launch: Launch) -> None: ...
