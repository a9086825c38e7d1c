// Parses T-SQL files, and the .sql files in folders, with Microsoft's ScriptDom.
using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using Microsoft.SqlServer.TransactSql.ScriptDom;

int parsed = 0, failed = 0;
foreach (string argument in args)
{
    string[] paths = Directory.Exists(argument)
        ? Directory.GetFiles(argument, "*.sql", SearchOption.AllDirectories)
        : new[] { argument };
    if (paths.Length == 0)
    {
        Console.WriteLine($"{argument}: no T-SQL files");
        return 1;
    }
    foreach (string path in paths.Order())
    {
        using var text = new StreamReader(path);
        new TSql130Parser(initialQuotedIdentifiers: true).Parse(text, out IList<ParseError> errors);
        foreach (ParseError error in errors)
            Console.WriteLine($"{path}:{error.Line}:{error.Column}: {error.Message}");
        if (errors.Count > 0) failed++; else parsed++;
    }
}
Console.WriteLine($"{parsed} of {parsed + failed} T-SQL files parse");
return failed == 0 && parsed > 0 ? 0 : 1;
