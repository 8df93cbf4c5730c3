"""Shows what each cosine threshold of the resolver's embedding tier would propose, on model-labelled pairs of names.

python tools/calibrate_names.py [MODEL]
"""

import sys

from worlddb.models.embedders import DEFAULT_MODEL, make_embedder
from worlddb.text.similarity import differ_in_number, fuzzy_score, parse_name, phonetic_score
from worlddb.write.identity.blocks import bands

SAME = """
Acme Corp = Acme Corporation; Dr. Orla Venn = Orla Venn; Bob Hartley = Robert Hartley; Liz Marlowe = Elizabeth Marlowe
Mike Okafor = Michael Okafor; Bill Tanaka = William Tanaka; Kate Lindqvist = Katherine Lindqvist; NYC = New York City
The Harbour Cafe = Harbour Cafe; University of Tarnwick = Tarnwick University; Mount Ostrel = Mt. Ostrel
St. Anne's Hospital = Saint Anne Hospital; Brightwater Ltd = Brightwater Limited; USA = United States; Mum = Mother
HR department = Human Resources department; Postgres = PostgreSQL; the loading dock = loading dock
Professor Amadi = Prof. Amadi; Mrs. Halloran = Mrs Jean Halloran; Kestrel Labs = Kestrel Laboratories
Tarnwick City Council = City Council of Tarnwick; Ostrel railway station = Ostrel train station
main warehouse = the main warehouse; Nia's laptop = laptop of Nia; Grandma Rose = Grandmother Rose
Bank of Ostrel = Ostrel Bank; Project Falcon = the Falcon project; Elm Street clinic = clinic on Elm Street
Tom Reyes = Thomas Reyes; Lake Merrow = Merrow Lake area; Northwind Inc. = Northwind
marketing team = marketing department; TV = television; fridge = refrigerator
charging station = charging dock; the Netherlands = Holland; bike = bicycle; sofa = couch; UK = Britain
"""
DIFFERENT = """
Orla Venn = Niall Venn; Robert Hartley = Robert Hughes; Michael Okafor = Grace Okafor; Mr. Halloran = Mrs. Halloran
north dock = south dock; east wing = west wing; left gripper = right gripper; front camera = rear camera; Mum = Dad
University of Tarnwick = University of Ostrel; Acme Corp = Apex Corp; New York = New Jersey; Austria = Australia
Ostrel railway station = Ostrel bus station; Harbour Cafe = Harbour Hotel; marketing team = sales team
Postgres = MySQL; Grandma Rose = Grandpa Joe; Project Falcon = Project Heron; Elm Street clinic = Oak Street clinic
Nia's laptop = Nia's phone; staging server = production server; North Korea = South Korea; upper deck = lower deck
Tarnwick City Council = Tarnwick City Library; Bank of Ostrel = Port of Ostrel; William Tanaka = Yuki Tanaka
Elizabeth Marlowe = Elizabeth Moreno; red pallet = blue pallet; Kestrel Labs = Kestrel Foods; fridge = freezer
Professor Amadi = Professor Adler; Mount Ostrel = Lake Ostrel; inbound queue = outbound queue; cat = dog
Thomas Reyes = Teresa Reyes; St. Anne's Hospital = St. Mary's Hospital; Monday standup = Friday standup
Sweden = Norway; Java = JavaScript
"""


def left_to_this_tier(text):
    pairs = [pair.strip().split(" = ") for line in text.strip().splitlines() for pair in line.split(";")]
    parsed = [(pair, *map(parse_name, pair)) for pair in pairs]
    return [pair for pair, a, b in parsed if not (differ_in_number(a, b) or fuzzy_score(a, b) or phonetic_score(a, b))]


def measure(model, pairs):
    """Each pair's cosine, and whether its names share a band. Names are embedded one at a time, as they arrive."""
    vectors = [[model.embed_passages([name])[0] for name in pair] for pair in pairs]
    return [(float(a @ b), not set(bands(a)).isdisjoint(bands(b))) for a, b in vectors]


def main():
    model = make_embedder(sys.argv[1] if len(sys.argv) > 1 else DEFAULT_MODEL)
    same, different = (measure(model, left_to_this_tier(text)) for text in (SAME, DIFFERENT))
    print(f"{model.name}: {len(same)} same and {len(different)} different pairs are left by the earlier tiers")
    print("cosine  same above  of those, in a shared band  different above")
    for threshold in range(80, 100):
        found = [shares for cosine, shares in same if cosine >= threshold / 100]
        wrong = sum(cosine >= threshold / 100 for cosine, _ in different)
        print(f"{threshold / 100:6.2f}  {len(found):10}  {sum(found):26}  {wrong:15}")


if __name__ == "__main__":
    main()
