EXEC wakeline.advance_mark @id = @id, @serial = @serial;
