use wakeline_standin::{StandIn, UNSUPPORTED};

use crate::Script;

#[test]
fn expressions_have_exact_values() {
    let server = StandIn::start();
    for (expression, value) in [
        ("7 / 2, -7 % 3, 1.0 / 3, 1.50 * 2.5, 5 & 3", "3,-1,0.333333333333,3.750,1"),
        ("CAST(2.5 AS int), CAST(CAST(2.5 AS money) AS int), ROUND(-2.345, 2), CEILING(-1.5)", "2,3,-2.350,-1"),
        ("'a' + NULL, CONCAT('a', NULL, 1), ISNULL(CAST(NULL AS char(2)), 'abc'), NULLIF(1, 1)", "NULL,a1,ab,NULL"),
        ("CAST(N'жé' AS varchar(2)), LEN('a  '), DATALENGTH(N'ab'), QUOTENAME('a]b')", "?é,1,4,[a]]b]"),
        ("CAST('2020-01-01 23:59:59.999' AS datetime)", "2020-01-02 00:00:00.000"),
        (
            "DATEADD(month, 1, CAST('2024-01-31' AS date)), DATEDIFF(day, '2024-01-01 23:59', '20240102')",
            "2024-02-29,1",
        ),
        ("CAST('2024-07-01 12:00' AS datetime2(0)) AT TIME ZONE 'Eastern Standard Time'", "2024-07-01 12:00:00 -04:00"),
        ("CONVERT(varchar(20), 0x0AFF, 1), CAST(258 AS binary(3)), TRY_CAST('x' AS int)", "0x0AFF,0x000102,NULL"),
        ("IIF('A ' = 'a', 1, 0), IIF('A' = 'a' COLLATE Latin1_General_BIN2, 1, 0), IIF(0x00 = 0x0000, 1, 0)", "1,0,1"),
        ("IIF('a_c' LIKE 'A[_]%', 1, 0), IIF(1 NOT IN (2, NULL), 1, 0)", "1,0"),
        (
            "CAST(hierarchyid::Parse('/3/1.1/') AS varbinary(9)), CAST('/-9/80/5200/' AS hierarchyid).ToString()",
            "0x7B16,/-9/80/5200/",
        ),
        (
            "geography::Point(47.5, -122, 4326).STAsText(), CAST('POINT(1 2 3)' AS geometry).ToString()",
            "POINT (-122 47.5),POINT (1 2 3)",
        ),
    ] {
        assert_eq!(server.rows(&format!("SELECT {expression}")), value, "{expression}");
    }
    let shape = "GEOMETRYCOLLECTION (POLYGON ((0 0, 4 0, 4 4, 0 0), (1 1, 2 1, 2 2, 1 1)), MULTIPOINT ((1 2), (3 4)), POINT EMPTY)";
    assert_eq!(server.rows(&format!("SELECT geometry::STGeomFromText('{shape}', 0).STAsText()")), shape);
}

#[test]
fn mistakes_get_the_servers_numbers() {
    let server = StandIn::start();
    server.rows("CREATE TABLE t (id int PRIMARY KEY, a char(1) NOT NULL DEFAULT 'x', b int CHECK (b > 0)) INSERT t (id) VALUES (1)");
    for (script, number) in [
        ("SELECT 1 +", 102),
        ("SELECT 1 AS key", 102),
        ("EXEC sp_executesql N'a' + N'b'", 102),
        ("IF 1 = 0 SELECT @x", 137),
        ("SELECT nope FROM t", 207),
        ("SELECT * FROM nope", 208),
        ("SELECT id FROM t, t AS u", 209),
        ("SELECT a, COUNT(*) FROM t", 8120),
        ("SELECT 2147483647 + 1", 8115),
        ("SELECT 1 / 0", 8134),
        ("INSERT t (id) VALUES (1)", 2627),
        ("INSERT t (id, a) VALUES (2, 'xx')", 2628),
        ("UPDATE t SET a = NULL", 515),
        ("UPDATE t SET b = 0", 547),
        ("EXEC sp_executesql N'BEGIN TRAN'", 266),
        ("SELECT SOUNDEX('a')", UNSUPPORTED),
        ("BEGIN TRY SELECT SOUNDEX('a') END TRY BEGIN CATCH END CATCH", UNSUPPORTED),
    ] {
        assert_eq!(server.error(script), number, "{script}");
    }
}

#[test]
fn queries_join_group_and_page() {
    let server = StandIn::start();
    server.rows(
        "CREATE TABLE p (id int IDENTITY PRIMARY KEY, name nvarchar(9), twice AS id * 2)
         CREATE TABLE c (p int, n int)
         INSERT p (name) VALUES ('x'), ('y'), ('z')
         INSERT c VALUES (1, 5), (1, 7), (3, NULL)",
    );
    for (query, rows) in [
        (
            "SELECT name, COUNT(n), SUM(n) FROM p LEFT JOIN c ON c.p = p.id GROUP BY name ORDER BY 1 DESC",
            "z,0,NULL y,0,NULL x,2,12",
        ),
        ("SELECT id, n FROM p CROSS APPLY (SELECT TOP 1 n FROM c WHERE c.p = p.id ORDER BY n DESC) AS l", "1,7 3,NULL"),
        ("SELECT twice FROM p WHERE NOT EXISTS (SELECT * FROM c WHERE c.p = p.id)", "4"),
        ("SELECT p.id FROM p LEFT JOIN c ON c.p = p.id WHERE c.p IS NULL", "2"),
        (
            "WITH w (v) AS (SELECT id FROM p UNION SELECT n FROM c) SELECT v FROM w ORDER BY v OFFSET 3 ROWS FETCH NEXT 2 ROWS ONLY",
            "3 5",
        ),
        ("SELECT id FROM p EXCEPT SELECT p FROM c", "2"),
        ("SELECT n, ROW_NUMBER() OVER (PARTITION BY p ORDER BY n DESC) FROM c", "5,2 7,1 NULL,1"),
        ("SELECT STRING_AGG(name, '-') WITHIN GROUP (ORDER BY id DESC) FROM p", "z-y-x"),
        ("SELECT TOP 1 WITH TIES n FROM c ORDER BY p", "5 7"),
        ("SELECT MAX(id), (SELECT MIN(id) FROM p WHERE id > 9) FROM p", "3,NULL"),
        (
            "UPDATE x SET name = 'w' OUTPUT deleted.name, inserted.name FROM c JOIN p AS x ON x.id = c.p WHERE n > 0",
            "x,w",
        ),
    ] {
        assert_eq!(server.rows(query), rows, "{query}");
    }
}

#[test]
fn guids_sort_by_their_last_group_first() {
    let (low, high) = ("FFFFFFFF-0000-0000-0000-000000000001", "00000000-0000-0000-0000-000000000002");
    let script = format!(
        "CREATE TABLE g (id uniqueidentifier PRIMARY KEY) INSERT g VALUES ('{high}'), ('{low}') SELECT id FROM g ORDER BY id"
    );
    assert_eq!(StandIn::start().rows(&script), format!("{low} {high}"));
}

#[test]
fn seeks_find_what_scans_find_and_read_no_more() {
    let server = StandIn::start();
    server.rows(
        "CREATE TABLE k (a int, b int, PRIMARY KEY (a, b))
         INSERT k SELECT value * 7 % 3001 / 50, value * 7 % 3001 % 50 FROM GENERATE_SERIES(0, 3000)
         SELECT * INTO heap FROM k",
    );
    for test in
        ["a = 10 AND b >= 48", "a > 58 OR (a = 58 AND b > 47)", "3 > a AND b = 1", "a IN (5, 40) AND b < 2", "a = NULL"]
    {
        for order in ["a, b", "a DESC, b DESC", "b, a"] {
            let read =
                |table: &str| server.rows(&format!("SELECT TOP 9 a, b FROM {table} WHERE {test} ORDER BY {order}"));
            assert_eq!(read("k"), read("heap"), "{test} by {order}");
        }
    }
    // Reading a row of the first or last group divides by zero.
    let page = "SELECT TOP 2 a, b FROM k WHERE 60 / (a % 60) > 0 AND (a > 30 OR (a = 30 AND b > 48)) ORDER BY a, b";
    assert_eq!(server.rows(page), "30,49 31,0");
    assert_eq!(server.error(&page.replace("FROM k", "FROM heap")), 8134);
}

#[test]
fn procedures_loop_catch_and_return() {
    let rows = StandIn::start().rows(
        "CREATE PROCEDURE total @limit int = 3, @sum int OUTPUT AS
             DECLARE @n int, @seen TABLE (n int)
             DECLARE numbers CURSOR LOCAL FAST_FORWARD FOR SELECT value FROM GENERATE_SERIES(0, @limit)
             OPEN numbers
             WHILE 1 = 1 BEGIN
                 FETCH NEXT FROM numbers INTO @n
                 IF @@FETCH_STATUS <> 0 BREAK
                 BEGIN TRY INSERT @seen EXEC sp_executesql N'SELECT 6 / @n', N'@n int', @n END TRY
                 BEGIN CATCH INSERT @seen VALUES (ERROR_NUMBER()) END CATCH
             END
             SELECT @sum = SUM(n) FROM @seen
             RETURN 7
         GO
         DECLARE @status int, @sum int, @there sysname, @call sysname = QUOTENAME('msdb') + '.sys.sp_executesql'
         EXEC @status = total @sum = @sum OUTPUT
         EXEC @call N'SET @name = DB_NAME()', N'@name sysname OUTPUT', @there OUTPUT
         SELECT @status, @sum, @there, DB_NAME()",
    );
    assert_eq!(rows, "7,8145,msdb,app");
}

#[test]
fn a_rollback_undoes_rows_and_definitions() {
    let server = StandIn::start();
    server.rows(
        "CREATE TABLE t (id int) BEGIN TRAN INSERT t VALUES (1) SAVE TRAN s INSERT t VALUES (2) ROLLBACK TRAN s COMMIT",
    );
    assert_eq!(server.error("SET XACT_ABORT ON BEGIN TRAN ALTER TABLE t ADD a int DELETE t SELECT 1 / 0 COMMIT"), 8134);
    assert_eq!(server.rows("SELECT * FROM t"), "1");
}

#[test]
fn every_distinct_batch_is_recorded() {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("standin-{}", std::process::id()));
    StandIn::builder().record(&folder).start().rows("EXEC ('SELECT ' + '1')\nGO\nSELECT 1");
    let files = std::fs::read_dir(folder.join("standin")).unwrap();
    let mut texts = Vec::from_iter(files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()));
    std::fs::remove_dir_all(folder).unwrap();
    texts.sort();
    assert_eq!(texts, ["EXEC ('SELECT ' + '1')", "SELECT 1"]);
}
