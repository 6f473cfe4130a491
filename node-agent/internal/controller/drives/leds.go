package drives

import (
	"maps"

	"orlop.io/orlop/node-agent/internal/blockdev"
)

const reasonLit = "Lit"

// leds are those that this agent has lit, by their drives' identities. It leaves all others alone.
type leds map[string]blockdev.LED

// light turns on these drives' LEDs, and says how that went. It first turns off the others that it
// has lit, even if their drives have been pulled.
func (l leds) light(root string, wanted map[string]blockdev.Drive) map[string]*blockdev.Verdict {
	maps.DeleteFunc(l, func(identity string, led blockdev.LED) bool {
		_, stays := wanted[identity]
		return !stays && led.Set(false) == nil
	})
	verdicts := map[string]*blockdev.Verdict{}
	for identity, drive := range wanted {
		led, err := drive.LED(root)
		if err == nil {
			err = led.Set(true)
		}
		if err != nil {
			verdicts[identity] = new(drive.Verdictf("NoLED", "cannot be located: %v. Look for its serial number.", err))
		} else {
			l[identity], verdicts[identity] = led, new(drive.Verdictf(reasonLit, "has its slot's LED on."))
		}
	}
	return verdicts
}
