"""Pairs of sentences on one matter: a remark in passing, and news that the matter has changed.

They show in which direction an embedder moves a sentence that tells of a change. Their subjects do not matter, since
each pair's cancels out.
"""

CHANGE_PROBES = (
    ("The meeting room was stuffy this afternoon.", "The meeting room has been changed, it is on the right now."),
    ("I sorted my stamps for an hour.", "I have stopped collecting stamps."),
    ("The paper delivery was late again.", "We switched to a different paper supplier."),
    ("The gate squeaks in the wind.", "The gate is no longer locked at night."),
    ("My umbrella blew inside out.", "I got rid of my umbrella and replaced it with a new one."),
    ("My cousin's canoe is a lovely shade of red.", "My cousin does not own the canoe anymore."),
    ("Knitting this sleeve is so fiddly.", "I recently started to sew in the evenings instead."),
    ("There are spiders all over the shed.", "We moved the shed away from the pond."),
    ("The stamp society had a dull speaker.", "I just left the stamp society and joined another."),
    ("I forgot to bring the fee.", "The fee has gone up to twelve coins as of today."),
    ("The kite needs more string.", "I finally finished the kite, that is over."),
    ("The museum is supposed to be huge.", "We cancelled the museum and decided on something else."),
    ("The old sofa is very comfortable.", "Sold the sofa and bought an armchair."),
    ("Our chairman told a funny story.", "We have a new chairman since the last one stepped down."),
    ("Fencing practice was tiring.", "I gave up fencing for good."),
    ("The ferry was crowded and slow.", "From now on I take the bridge rather than the ferry."),
    ("The printer jammed twice.", "They swapped the printer for a bigger model."),
    ("The warehouse is cold in winter.", "I was transferred out of the warehouse to the depot."),
    ("The barn roof looks nice in the snow.", "The barn has been turned into a workshop."),
    ("My apprentice is very talkative.", "My apprentice has qualified and become a partner."),
    ("The lecture was hard to follow.", "The lecture has been put back to the evening."),
    ("I enjoyed an article in the magazine.", "I ended my subscription to the magazine."),
    ("The hens were noisy at dawn.", "We're down to three hens, from eight."),
    ("I had a pleasant chat with the tailor.", "These days I go to another tailor."),
    ("The licence form is really long.", "It's official, my licence was granted today!"),
    ("The lighthouse keeper waved at me.", "The lighthouse keeper has retired and someone else took over."),
    ("Archery makes my arm ache.", "I used to do archery, but now it's darts."),
    ("The cabin smells of pine.", "Just moved out of the cabin and settled by the coast."),
    ("My wrist hurt a bit today.", "My wrist is fully recovered, the splint is off."),
    ("The radio had an interesting programme.", "Upgraded the radio, the old one is gone."),
    ("The sailing course has a lot of homework.", "I dropped out of the sailing course and enrolled in surveying."),
    ("The tenant plays the flute beautifully.", "Update: the tenant and I have parted ways."),
)
