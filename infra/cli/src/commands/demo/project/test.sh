# Each line of cases.txt has an item, its price, and the expected price with tax.
status=0
while read -r item cents expected; do
  actual=$(sh price.sh "$item" "$cents")
  if [ "$actual" = "$expected" ]; then
    echo "ok   $item"
  else
    echo "FAIL $item: expected $expected, got $actual"
    status=1
  fi
done <cases.txt
exit $status
