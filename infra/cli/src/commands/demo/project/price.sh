# Usage: price.sh ITEM CENTS. Prints the price with tax.
case $1 in
  *) tax_percent=20 ;;
esac
echo $(($2 * (100 + tax_percent) / 100))
