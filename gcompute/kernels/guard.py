"""The last step of a program whose values are watched: it turns each one's flags into an alarm, and clears them."""

from gcompute.core.views import View
from gcompute.ir.problems.custom import Custom
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import texels


def guard_step(flags: View, alarms: View, sticky: bool) -> Custom:
    """`flags` is (values, pitch). A `sticky` alarm stays set through later runs."""

    def launches(profile: Profile) -> list[Launch]:
        launch = Launch("guard.comp", None, profile, profile.group)
        launch.bind("flags", flags, write=True, reread=True)
        launch.bind("alarms", alarms, write=True, reread=True)
        launch.parameters |= {"sticky": int(sticky), "values": flags.shape[0]}
        return [launch.grid([texels(alarms)])]

    return Custom(out=alarms, more_out=(flags,), operands=(flags,), launches=launches)
