package agent

import (
	"maps"

	"orlop.io/orlop/node-agent/internal/drives"
)

const reasonLit = "Lit"

// locator has the drives whose LEDs this agent has lit, by identity. It leaves all others alone.
type locator map[string]drives.Drive

// light turns on these drives' LEDs, and says how that went. It first turns off the others that it has lit, also where the drive has gone.
func (l locator) light(wanted map[string]drives.Drive) map[string]*drives.Verdict {
	maps.DeleteFunc(l, func(identity string, drive drives.Drive) bool {
		_, stays := wanted[identity]
		return !stays && drive.Light(false) == nil
	})
	verdicts := map[string]*drives.Verdict{}
	for identity, drive := range wanted {
		if err := drive.Light(true); err != nil {
			verdicts[identity] = new(drive.Verdictf("NoLED", "cannot be located: %v. Look for its serial number.", err))
		} else {
			l[identity], verdicts[identity] = drive, new(drive.Verdictf(reasonLit, "has its slot's LED on."))
		}
	}
	return verdicts
}
