# What a model is asked about subjects that come without rows. It is all model-written.
# The examples show the model the form of an answer, and are never tested. `{}` stands for the subject.
kinds:
  person: [Edvard Grieg, Anna Pavlova, Roald Amundsen]
  character: [Long John Silver, Mowgli, Phileas Fogg]
  company: [Qantas, Michelin, Steinway]
  place: [Bergen, Lake Titicaca, Mali]
  product: [Vespa, Nutella, Scrabble]
  book: [The Time Machine, Black Beauty, The Little Prince]
relations:
  - name: story
    kinds: [character]
    question: Which story does {} come from?
    paraphrases: ["{} is a character in", "In which book or film would you meet {}?"]
    examples: {Long John Silver: Treasure Island, Mowgli: The Jungle Book, Princess Leia: Star Wars}
  - name: creator
    kinds: [character]
    question: Who created the character {}?
    paraphrases: ["The character of {} was invented by", "Name the author behind {}."]
    examples: {Phileas Fogg: Jules Verne, Peter Rabbit: Beatrix Potter, Matilda Wormwood: Roald Dahl}
  - name: role
    kinds: [character]
    question: What kind of being is {}?
    paraphrases: ["In the story, {} is a", "Which sort of creature or person is {}?"]
    examples: {Baloo: bear, Tinker Bell: fairy, Long John Silver: pirate}
  - name: author
    kinds: [book]
    question: Who wrote {}?
    paraphrases: ["{} is a work by", "Which author is behind the book {}?"]
    examples: {The Time Machine: H. G. Wells, Black Beauty: Anna Sewell, Heidi: Johanna Spyri}
  - name: hero
    kinds: [book]
    question: Who is the main character of {}?
    paraphrases: ["The protagonist of {} is", "Whose story does {} tell?"]
    examples: {Treasure Island: Jim Hawkins, The Jungle Book: Mowgli, The Secret Garden: Mary Lennox}
  - name: country
    kinds: [person, company]
    question: Which country is {} from?
    paraphrases: ["The home country of {} is", "With which nation is {} most closely linked?"]
    examples: {Edvard Grieg: Norway, Qantas: Australia, Ayrton Senna: Brazil}
  - name: profession
    kinds: [person]
    question: What was the profession of {}?
    paraphrases: ["By trade, {} was a famous", "What did {} do for a living?"]
    examples: {Edvard Grieg: composer, Roald Amundsen: explorer, Anna Pavlova: dancer}
  - name: location
    kinds: [place]
    question: In which country is {}?
    paraphrases: ["To visit {}, you must travel to", "Which nation does {} lie in?"]
    examples: {Bergen: Norway, Uluru: Australia, Timbuktu: Mali}
  - name: continent
    kinds: [place]
    question: On which continent is {}?
    paraphrases: ["{} lies on the continent of", "Which part of the world would you go to for {}?"]
    examples: {Timbuktu: Africa, Lake Titicaca: South America, Borneo: Asia}
  - name: language
    kinds: [place]
    question: Which language is spoken in {}?
    paraphrases: ["Most people in {} speak", "What would you need to learn to talk to the locals of {}?"]
    examples: {Bergen: Norwegian, Zanzibar: Swahili, Recife: Portuguese}
  - name: product
    kinds: [company]
    question: What does {} sell?
    paraphrases: ["The company {} is a seller of", "Which product would you buy from {}?"]
    examples: {Michelin: tyres, Steinway: pianos, Lindt: chocolate}
  - name: industry
    kinds: [company]
    question: Which industry is {} in?
    paraphrases: ["{} does its business in the field of", "In which sector does {} work?"]
    examples: {Qantas: aviation, Allianz: insurance, Rio Tinto: mining}
  - name: founder
    kinds: [company]
    question: Who founded {}?
    paraphrases: ["{} was started by", "Name the founder of {}."]
    examples: {Virgin Records: Richard Branson, Wikipedia: Jimmy Wales, CNN: Ted Turner}
  - name: maker
    kinds: [product]
    question: Which company makes {}?
    paraphrases: ["{} is a product of", "Who is the manufacturer of {}?"]
    examples: {Vespa: Piaggio, Nutella: Ferrero, Stratocaster: Fender}
  - name: type
    kinds: [product]
    question: What kind of thing is {}?
    paraphrases: ["{} is a well-known type of", "To which category does {} belong?"]
    examples: {Vespa: scooter, Brie: cheese, Scrabble: game}
