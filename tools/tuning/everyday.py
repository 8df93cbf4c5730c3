"""Model-labelled memories, each with a question that it answers mostly in other words.

The public sets' questions repeat their evidence's words far more than people do, so the gate is also fitted on these.
"""

PAIRS = (
    ("I work as a nurse on the children's ward.", "What is my job?"),
    ("We bought a flat in Lisbon last autumn.", "Where is my home?"),
    ("I gave up meat three years ago.", "Am I a vegetarian?"),
    ("My daughter just turned six.", "How old is my kid?"),
    ("I drive a ten-year-old Volvo.", "What car do I have?"),
    ("I can't stand cilantro.", "Which herbs do I dislike?"),
    ("Our tabby is called Biscuit.", "What is my cat's name?"),
    ("I take metformin twice a day.", "What medication am I on?"),
    ("I run ten kilometres every Sunday.", "What exercise do I do?"),
    ("I graduated from Leeds with a degree in chemistry.", "Where did I go to university?"),
    ("The flight to Osaka leaves on 3 April.", "When is my trip to Japan?"),
    ("I write everything in Rust these days.", "Which programming language do I use?"),
    ("I always order a flat white.", "How do I like my coffee?"),
    ("My wife is called Imogen.", "Who am I married to?"),
    ("The wifi password is on the fridge.", "How do guests get online?"),
    ("I have supported Arsenal since I was a boy.", "What is my football team?"),
    ("The left wheel motor overheated on the ramp.", "What went wrong with the robot?"),
    ("Battery at 12%, returning to the dock.", "Why did it go to charge?"),
    ("We ship the new release on Friday.", "When is the launch?"),
    ("The client agreed to pay 40,000 euros.", "How big is the contract?"),
    ("I get up at half past five.", "When do I wake?"),
    ("I listen to Coltrane while I cook.", "What music do I like?"),
    ("I was born on 12 March 1988.", "When is my birthday?"),
    ("I speak Polish with my parents.", "What is my mother tongue?"),
    ("Tomatoes and basil are coming up on the balcony.", "What plants am I growing?"),
    ("I broke my wrist skiing in January.", "Have I had any injuries?"),
    ("Please keep your replies short and skip the emoji.", "How should answers be written?"),
    ("I am terrified of heights.", "What is my biggest fear?"),
    ("I put two hundred a month into an index fund.", "How am I saving money?"),
    ("Priya took over as head of our team.", "Who is my manager?"),
)
