"""Sentences that show an embedder what a profile is made of, and what it is not."""

# Each group is one matter of a life. Its details differ, so that the group's mean keeps only the matter.
MATTERS = (
    ("My name is Ilka.", "I am forty-two years old.", "I was born on the third of May.", "People call me Jo."),
    ("I live in a small town on the coast.", "We moved to Lisbon.", "My home is a flat in the city centre."),
    ("I am originally from Kenya.", "I grew up on a farm.", "My native language is Polish."),
    ("I work as a nurse.", "I have a job at an insurance company.", "I am an engineer by profession."),
    ("I run my own business.", "My boss is called Ruth.", "I was promoted to lead the team.", "I lost my job."),
    ("I am studying law at university.", "I have a degree in biology.", "I am taking an evening course."),
    ("I am married to Paulo.", "My girlfriend and I have been together for years.", "I am single since the divorce."),
    ("I have two children.", "My son is six years old.", "We are expecting a baby.", "My daughter is at school."),
    ("My mother lives near us.", "I have an older brother.", "My father died last year.", "My sister is a teacher."),
    ("My best friend is Amara.", "I share a house with two friends.", "I belong to a local club."),
    ("I have a dog called Rex.", "We adopted a cat.", "My pets are two rabbits."),
    ("I am allergic to penicillin.", "I have a nut allergy.", "I cannot eat gluten."),
    ("I have asthma.", "I take medication every day.", "I was diagnosed with diabetes.", "I injured my knee."),
    ("I am a vegan.", "I do not drink alcohol.", "My favourite food is curry.", "I take my coffee black."),
    ("I play tennis every week.", "I am training for a marathon.", "I go swimming to keep fit."),
    ("I play the violin.", "My favourite music is jazz.", "I sing in a band."),
    ("My hobby is woodwork.", "I paint in my spare time.", "I love gardening.", "I collect old maps."),
    ("My favourite book is a fantasy novel.", "I love horror films.", "I play video games a lot."),
    ("I drive an old Toyota.", "I commute by train.", "I bought a car.", "I ride a bicycle to work."),
    ("I use a Linux laptop.", "My phone is an Android.", "I write most of my code in Rust."),
    ("I am saving for a house.", "My salary is modest.", "I pay rent every month.", "I have a mortgage."),
    ("My goal is to become a pilot.", "I am planning to emigrate next year.", "I am writing a thesis."),
    ("I am going to Japan in spring.", "I travelled around Peru last summer.", "We go camping every year."),
    ("I prefer short answers.", "Please always use metric units for me.", "I dislike phone calls."),
    ("I get up at five every morning.", "I work night shifts.", "I have a class every Tuesday."),
    ("I am a Buddhist.", "I volunteer at a shelter.", "I am an introvert.", "I am a gay man."),
)

# Likewise, each a kind of talk that says nothing lasting of the one who speaks.
CHATTER = (
    ("Hello!", "Hey, good to see you, how have you been?", "Good morning, what's up?"),
    ("Thanks, that is really helpful.", "Thank you so much, I appreciate your support.", "Thanks for the tips!"),
    ("Bye, talk to you soon.", "See you later, take care.", "Have a great day!"),
    ("Okay.", "Yes, sure.", "Sounds good, I will try that.", "Yeah, I totally agree."),
    ("Wow, that's awesome!", "That sounds amazing, congratulations!", "That looks great, I love it."),
    ("You can do it, keep going.", "I am sorry to hear that, I am here for you.", "I am so proud of you."),
    ("Can you explain how this works?", "Could you give me some more suggestions?", "Tell me more about that."),
    ("Write a paragraph on this topic.", "Translate the following text.", "Fix the error in this function."),
    ("What is the capital of Chile?", "How does a volcano form?", "What is the difference between the two?"),
    ("It is raining again today.", "I am a bit tired right now.", "I just had a sandwich for lunch."),
    ("It means so much to me.", "Life is a journey, and it is important to stay positive.", "It brings me such joy."),
)
