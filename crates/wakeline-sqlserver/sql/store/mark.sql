SELECT serial FROM wakeline.marks WHERE id = @id;
